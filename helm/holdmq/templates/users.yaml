{{- $users := list }}
{{- range $name, $rights := include "holdmq.users" . | fromJson }}
{{- $users = append $users (merge (dict "name" $name "passwordFile" $name) $rights) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "holdmq.metadata" (list . "users") | nindent 2 }}
data:
  # It is mounted beside the passwords, and no user's name starts with a dot.
  .users.json: |
    {{- dict "users" $users | toPrettyJson | nindent 4 }}
