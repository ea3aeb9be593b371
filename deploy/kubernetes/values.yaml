# What `./run image` makes. Give the name under which your nodes can pull it.
image: localhost/clmux:0.1.0
imagePullPolicy: IfNotPresent

# How many clmux.dev/share each device has.
shares: 8
# Which devices to offer, if not all: an index, a type or part of a name.
devices: ""
# What to take from a pod's memory for its context on a GPU.
contextMiB: 600
# The pods of each of these namespaces share one context, and so must trust each other.
sharedNamespaces: []

daemon:
  # The image's only driver is PoCL. For any other, run clmuxd as a service of the node, and turn this off.
  enabled: true
  # The text of clmux.toml.
  config: ""

kubeletDir: /var/lib/kubelet
hostNetwork: false
nodeSelector: {}
tolerations: []
