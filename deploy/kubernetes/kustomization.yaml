# kubectl apply -k deploy/kubernetes, once the Secrets `pabal` and `pabal-credentials` exist.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployments.yaml
  - service.yaml
  - disruption-budget.yaml
patches:
  - path: pod.yaml
    target:
      kind: Deployment
# Its name follows its content, so a change of settings rolls the pods.
configMapGenerator:
  - name: pabal
    files: [pabal.toml]
images:
  - name: pabal
    newName: registry.example.com/pabal
    newTag: 0.2.0
