# kubectl apply -k docker
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: seqwire  # kubernetes/servers.conf names it too.
resources:
  - kubernetes/servers.yaml
  - kubernetes/proxy.yaml
images:
  - name: seqwire
    newName: registry.example.com/seqwire  # Where you pushed the CUDA image.
    newTag: cuda
configMapGenerator:
  - name: proxy
    files: [nginx.conf, kubernetes/listen.conf, kubernetes/servers.conf]
