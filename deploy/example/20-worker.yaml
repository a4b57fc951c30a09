apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 20-worker
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.2.0
    storage:
      files:
        - path: /etc/sysctl.d/91-inotify.conf
          mode: 0644
          contents:
            source: data:,fs.inotify.max_user_instances%20%3D%208192%0A
    systemd:
      units:
        - name: prune-images.service
          contents: |
            [Unit]
            Description=Remove container images that nothing uses

            [Service]
            Type=oneshot
            ExecStart=/usr/bin/podman image prune --force
        - name: prune-images.timer
          enabled: true
          contents: |
            [Timer]
            OnCalendar=weekly

            [Install]
            WantedBy=timers.target
