{{- /* Afterwards: gives applications their credentials, and applies the declared topics and groups. */}}
{{- $secrets := dict }}
{{- range (include "holdmq.plan" . | fromJson).credentials }}
{{- $_ := set $secrets .namespace (append (get $secrets .namespace | default list) .secret) }}
{{- end }}
{{- $rules := dict }}
{{- range $namespace, $names := $secrets }}
{{- $_ := set $rules $namespace (include "holdmq.secretRules" $names | fromJsonArray) }}
{{- end }}
{{ include "holdmq.hook" (dict "root" . "job" "declare" "hooks" "post-install,post-upgrade" "retries" 3 "rules" $rules) }}
