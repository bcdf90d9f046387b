# What the example application needs of the cluster:
#
#   kubectl create namespace shop
#   helm install holdmq helm/holdmq -n holdmq --create-namespace -f examples/kubernetes/values.yaml --wait
#   kubectl apply -k examples/kubernetes
topics:
  orders: { queues: 4 }
groups:
  billing:
    subscriptions:
      orders: {}
users:
  shop:
    topics: { orders: [publish, consume] }
    groups: { billing: [consume] }
    namespaces: [shop]
