{{- if not .Values.redis.external.existingSecret }}
{{- $of := list . "redis" }}
{{- $secret := printf "%s-redis" (include "holdmq.fullname" .) }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "holdmq.metadata" $of | nindent 2 }}
spec:
  replicas: 1
  # Two at once would split namesrv's replicas between them.
  strategy: { type: Recreate }
  selector:
    matchLabels: {{- include "holdmq.selector" $of | nindent 6 }}
  template:
    metadata: {{- include "holdmq.podMetadata" $of | nindent 6 }}
    spec:
      {{- include "holdmq.podSpec" $of | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          {{- include "holdmq.container" $of | nindent 10 }}
          command: [redis-server]
          args:
            {{- range list
              "--requirepass" "$(REDISCLI_AUTH)" "--save" "" "--port" "0" "--tls-port" "6379" "--tls-auth-clients" "no"
              "--tls-cert-file" "/etc/redis-tls/tls.crt" "--tls-key-file" "/etc/redis-tls/tls.key" }}
            - {{ quote . }}
            {{- end }}
            {{- range .Values.redis.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: { name: {{ $secret }}, key: password }
            {{- with .Values.redis.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: serve, containerPort: 6379 }
          {{- $ping := "{ command: [redis-cli, --tls, --cacert, /etc/redis-tls/ca.crt, ping] }" }}
          startupProbe: { exec: {{ $ping }}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 120 }
          readinessProbe: { exec: {{ $ping }}, periodSeconds: 10, timeoutSeconds: 5 }
          livenessProbe: { exec: {{ $ping }}, periodSeconds: 20, timeoutSeconds: 5 }
          volumeMounts:
            - { name: tls, mountPath: /etc/redis-tls, readOnly: true }
      volumes:
        - name: tls
          secret: { secretName: {{ $secret }} }
---
{{ include "holdmq.service" (append $of 6379) }}
{{- end }}
