apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata: {name: worker}
spec:
  machineConfigSelector:
    matchExpressions: [{key: a, operator: NotIn, values: [b]}]
---
apiVersion: machineconfiguration.openshift.io/v1
kind: ControllerConfig
metadata: {name: c}
spec: {baseOSContainerImage: a, kubeAPIServerServingCAData: Q0EK}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: a
  labels: {machineconfiguration.openshift.io/role: worker}
spec:
  fips: true
  kernelType: realtime
  extensions: [usbguard]
  osImageURL: b
