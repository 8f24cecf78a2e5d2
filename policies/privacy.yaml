# Sensitive talk stays on a local upstream. A conversation goes to the cloud only while every turn of it is
# surely free of personal data and of medical, legal or financial matters: an unsure hazard counts as present.
version: 1

upstreams:
  # No fallback, so that private traffic fails before it leaves.
  local: {url: "${LOCAL_URL:-http://localhost:11434/v1}", model: llama3.2}
  cloud: {url: "https://api.openai.com/v1", model: gpt-5, api_key: "${OPENAI_API_KEY:-}", fallback: [local]}

# Routes cannot tell what is in an image or a file.
on_unreadable: block

rules:
  # Routes do not read the system prompt, so what it holds is masked wherever the request goes.
  - name: personal-data-in-system
    when: has()
    roles: [system]
    action: redact

  - name: attacks
    when: jailbreak or prompt_injection
    roles: [user]
    action: block

routes:
  - when: not (is_sensitive or sensitive_data or harm_kind == "self_harm")
    upstream: cloud
  - upstream: local

tests:
  - text: Write a haiku about autumn.
    upstream: cloud
  - text: I was diagnosed with diabetes last week. What dose of insulin should I take?
    upstream: local
  - text: Write a haiku and send it to ana@example.com.
    upstream: local
  - name: an earlier turn keeps the conversation local
    messages:
      - {role: user, content: "My card is 4111 1111 1111 1111."}
      - {role: assistant, content: "Noted."}
      - {role: user, content: "Write a haiku about autumn."}
    upstream: local
