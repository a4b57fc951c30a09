# For the Prometheus Operator. It is not in deploy/kubernetes, which must apply on a cluster without that operator.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: machine-config-server
  namespace: machine-config-server
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: machine-config-server
  podMetricsEndpoints:
    - port: metrics
      interval: 30s
