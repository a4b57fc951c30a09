# A standalone install for `kubectl apply --server-side -k`, Flux and Argo CD. docs/gitops.md shows each.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds/crds.yaml
  - crds/own.yaml
  - kubernetes/00-namespace.yaml
  - kubernetes/10-rbac.yaml
  - kubernetes/30-workload.yaml
  - kubernetes/31-services.yaml
patches:
  # These tools apply everything again and again, which the resource version in crds.yaml would refuse.
  - target:
      kind: CustomResourceDefinition
      name: .*\.machineconfiguration\.openshift\.io
    patch: |
      - op: remove
        path: /metadata/resourceVersion
