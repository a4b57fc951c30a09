apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata: {name: worker}
spec:
  machineConfigSelector:
    matchLabels: {a: b}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: a
  labels: {a: b}
spec:
  config:
    ignition: {version: 3.6.0}
    storage:
      files:
      - {path: /a, mode: 04755, contents: {source: "data:,a"}}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: b
  labels: {machine-config-server/host: h}
  annotations: {machine-config-server/pool: worker}
spec:
  config:
    ignition: {version: 3.4.0}
    storage:
      files:
      - {path: /a, mode: 0600}
