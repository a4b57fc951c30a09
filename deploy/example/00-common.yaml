# What every Kubernetes node on Fedora CoreOS needs.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 00-common
  labels:
    machineconfiguration.openshift.io/role: common
spec:
  config:
    ignition:
      version: 3.2.0
    storage:
      files:
        - path: /etc/modules-load.d/kubernetes.conf
          mode: 0644
          contents:
            source: data:,overlay%0Abr_netfilter%0A
        - path: /etc/sysctl.d/90-kubernetes.conf
          mode: 0644
          contents:
            source: data:,net.bridge.bridge-nf-call-iptables%20%3D%201%0Anet.ipv4.ip_forward%20%3D%201%0A
        # A node should not reboot for an update until it has been drained.
        - path: /etc/zincati/config.d/90-no-automatic-updates.toml
          mode: 0644
          contents:
            source: data:,%5Bupdates%5D%0Aenabled%20%3D%20false%0A
        - path: /etc/motd.d/role.motd
          mode: 0644
          contents:
            source: data:,Kubernetes%20node%0A
    systemd:
      units:
        - name: docker.socket
          mask: true
