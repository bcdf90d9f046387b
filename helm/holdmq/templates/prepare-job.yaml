{{- /* Before anything changes: refuses a broker count that would strand messages, and makes the Secrets that are missing. */}}
{{- $plan := include "holdmq.plan" . | fromJson }}
{{- $rules := list (dict "apiGroups" (list "apps") "resources" (list "statefulsets") "verbs" (list "get") "resourceNames" (list $plan.brokers.name)) }}
{{- with compact (list ($plan.passwords).secret ($plan.tls).secret ($plan.tls).authoritySecret ($plan.redis).secret) }}
{{- $rules = concat $rules (include "holdmq.secretRules" . | fromJsonArray) }}
{{- end }}
{{ include "holdmq.hook" (dict "root" . "job" "prepare" "hooks" "pre-install,pre-upgrade,pre-rollback" "retries" 1 "rules" (dict .Release.Namespace $rules)) }}
