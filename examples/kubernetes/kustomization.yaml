namespace: shop
resources: [deployment.yaml]
configMapGenerator:
  - { name: shop, files: [shop.js] }
# Where you pushed the image.
images:
  - { name: holdmq, newName: holdmq, newTag: dev }
