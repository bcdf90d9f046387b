{{- $of := list . "broker" }}
{{- $name := printf "%s-broker" (include "holdmq.fullname" .) }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "holdmq.metadata" $of | nindent 2 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ .Values.broker.replicas }}
  podManagementPolicy: Parallel
  minReadySeconds: {{ .Values.broker.minReadySeconds }}
  persistentVolumeClaimRetentionPolicy: { whenDeleted: Retain, whenScaled: Retain }
  selector:
    matchLabels: {{- include "holdmq.selector" $of | nindent 6 }}
  template:
    {{- include "holdmq.server" (dict "root" . "component" "broker" "port" 10911 "user" "broker"
      "args" (list "--name=$(POD)" "--data-dir=/data/broker" (printf "--advertise=$(POD).%s.%s:10911" $name (include "holdmq.domain" .)))
      "env" (list (dict "name" "POD" "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.name"))))
      "mounts" (list (dict "name" "data" "mountPath" "/data"))) | nindent 4 }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.broker.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote .Values.broker.storage.size }} }
---
apiVersion: v1
kind: Service
metadata: {{- include "holdmq.metadata" $of | nindent 2 }}
spec:
  clusterIP: None
  # Routes say which broker is up, and a name should resolve before clients are sent to it.
  publishNotReadyAddresses: true
  selector: {{- include "holdmq.selector" $of | nindent 4 }}
  ports:
    - { name: tls, port: 10911, targetPort: serve }
---
{{ include "holdmq.disruptionBudget" $of }}
