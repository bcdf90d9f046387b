{{- if .Values.console.enabled }}
{{- $of := list . "console" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "holdmq.metadata" $of | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "holdmq.selector" $of | nindent 6 }}
  template:
    {{- include "holdmq.server" (dict "root" . "component" "console" "port" 8080 "user" "") | nindent 4 }}
---
{{ include "holdmq.service" (append $of 8080) }}
{{- end }}
