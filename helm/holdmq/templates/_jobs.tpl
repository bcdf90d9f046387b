{{/* The spec of a pod that runs `holdmq chart JOB`. Takes (list $ "job"). */}}
{{- define "holdmq.jobPod" -}}
{{- $ := first . -}}
{{- $job := last . -}}
{{- $of := list $ "jobs" -}}
{{ include "holdmq.podSpec" $of }}
restartPolicy: Never
{{- if eq $job "test" }}
automountServiceAccountToken: false
{{- else }}
serviceAccountName: {{ include "holdmq.fullname" $ }}-{{ $job }}
{{- end }}
containers:
  - name: {{ $job }}
    image: {{ include "holdmq.image" $ | quote }}
    {{- include "holdmq.container" $of | nindent 4 }}
    args: [chart, {{ $job }}, {{ include "holdmq.plan" $ | replace "$" "$$" | toJson }}]
    env:
      {{- include "holdmq.signIn" (list $ "admin") | nindent 6 }}
      {{- with $.Values.jobs.extraEnv }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
    volumeMounts:
      - { name: tls, mountPath: /etc/holdmq/tls, readOnly: true }
      - { name: auth, mountPath: /etc/holdmq/auth, readOnly: true }
{{- /* At the first install, `prepare` runs before they exist. */}}
volumes:
  - name: tls
    secret:
      secretName: {{ include "holdmq.tlsSecret" $ | quote }}
      optional: {{ eq $job "prepare" }}
      items: [{ key: ca.crt, path: ca.crt }]
  - name: auth
    secret: { secretName: {{ include "holdmq.passwordsSecret" $ | quote }}, optional: {{ eq $job "prepare" }} }
{{- end }}

{{/*
A hook's Job, with an account whose rights last only as long as it runs. Takes a dict: root, job, hooks, retries, and
rules (RBAC rules by namespace).
*/}}
{{- define "holdmq.hook" -}}
{{- $of := list .root .job -}}
{{- $name := printf "%s-%s" (include "holdmq.fullname" .root) .job -}}
{{- $home := .root.Release.Namespace -}}
{{- $hook := dict "helm.sh/hook" .hooks "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" -}}
{{- $first := merge (dict "helm.sh/hook-weight" "-1") $hook -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "holdmq.metadata" $of | nindent 2 }}
  annotations: {{- toYaml $first | nindent 4 }}
{{- range $namespace, $rules := .rules }}
{{- $metadata := dict "name" $name "namespace" $namespace "annotations" $first "labels" (include "holdmq.labels" $of | fromYaml) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $home }} }
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "holdmq.metadata" $of | nindent 2 }}
  annotations: {{- toYaml $hook | nindent 4 }}
spec:
  backoffLimit: {{ .retries }}
  template:
    metadata: {{- include "holdmq.podMetadata" (list .root "jobs") | nindent 6 }}
    spec: {{- include "holdmq.jobPod" $of | nindent 6 }}
{{- end }}

{{/* The rules for keeping the Secrets of these names, as a JSON list. Kubernetes cannot limit `create` by name. */}}
{{- define "holdmq.secretRules" -}}
{{- $secrets := dict "apiGroups" (list "") "resources" (list "secrets") -}}
{{- list (merge (dict "verbs" (list "create")) $secrets) (merge (dict "verbs" (list "get" "patch") "resourceNames" .) $secrets) | toJson -}}
{{- end }}
