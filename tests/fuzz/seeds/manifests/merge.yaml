apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: a
  labels: {machineconfiguration.openshift.io/role: worker}
spec:
  config:
    ignition: {version: 2.2.0}
    storage:
      files:
      - {filesystem: root, path: /a, mode: 0644, user: {id: 1}}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: b
  labels: {machineconfiguration.openshift.io/role: worker}
spec:
  config:
    ignition: {version: 3.2.0}
    storage:
      files:
      - {path: /a, contents: {source: "data:,b"}}
      links: [{path: /b, target: /a}]
  kernelArguments: [a, b="c d"]
