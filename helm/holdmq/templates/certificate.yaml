{{- with .Values.tls.certManager.issuerRef }}
{{- if $.Values.tls.existingSecret }}{{ fail "Give tls.existingSecret or tls.certManager.issuerRef, not both." }}{{ end }}
{{- $hosts := dict "dnsNames" list "ipAddresses" list }}
{{- range include "holdmq.hosts" $ | fromJsonArray }}
{{- $kind := regexMatch "^[0-9.]+$|:" . | ternary "ipAddresses" "dnsNames" }}
{{- $_ := set $hosts $kind (append (get $hosts $kind) .) }}
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "holdmq.metadata" (list $ "tls") | nindent 2 }}
spec:
  secretName: {{ include "holdmq.tlsSecret" $ }}
  issuerRef: {{- toYaml . | nindent 4 }}
  privateKey: { algorithm: ECDSA, encoding: PKCS8, rotationPolicy: Always }
  usages: [digital signature, server auth]
  {{- toYaml $hosts | nindent 2 }}
{{- end }}
