version: v2
inputs:
  - directory: ../../proto
    paths:
      - ../../proto/holdmq/v1/message.proto
      - ../../proto/holdmq/v1/sidecar.proto
managed:
  enabled: true
  override:
    - file_option: go_package_prefix
      value: example.com/orders
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: paths=source_relative
  - local: [go, tool, protoc-gen-go-grpc]
    out: .
    opt: paths=source_relative
