apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 20-master
  labels:
    machineconfiguration.openshift.io/role: master
spec:
  config:
    ignition:
      version: 3.2.0
    storage:
      directories:
        - path: /var/lib/etcd
          mode: 0700
      files:
        # This overrides the file in 00-common; `explain master` shows it.
        - path: /etc/motd.d/role.motd
          mode: 0644
          contents:
            source: data:,Kubernetes%20control-plane%20node%0A
