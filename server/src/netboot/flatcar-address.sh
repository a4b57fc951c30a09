#!/bin/sh
# Usage: flatcar-address DISK ARGUMENT...
# Gives the installed Flatcar those kernel arguments, for its first boot only.
set -eu
disk=$1
shift
oem=$(mktemp -d)
mount "$(blkid -l -t LABEL=OEM -o device "$disk"*)" "$oem"
# GRUB reads this file before it has set first_boot.
cat >>"$oem/grub.cfg" <<END
if [ -f "(\$root)/flatcar/first_boot" ]; then
    set linux_append="\$linux_append $*"
fi
END
umount "$oem"
