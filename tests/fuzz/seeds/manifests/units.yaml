apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: a
  labels: {machineconfiguration.openshift.io/role: worker}
spec:
  config:
    ignition: {version: 3.1.0}
    systemd:
      units:
      - &u
        name: a.service
        contents: |
          [Unit]
          A=b
      - {<<: *u, name: b.timer}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: b
  labels: {machineconfiguration.openshift.io/role: worker}
spec:
  config:
    ignition: {version: 3.5.0}
    systemd: {units: [{name: a.service, dropins: [{name: a.conf}]}]}
    passwd: {users: [{name: core, sshAuthorizedKeys: [k]}]}
