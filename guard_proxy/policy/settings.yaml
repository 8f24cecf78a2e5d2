# A guard-proxy policy. As written it is the default one; remove a "#" to try more.
# `guard-proxy test` runs the tests at its end. A running proxy picks up every save.
version: 1

# `shadow` decides, logs and sets headers, but blocks and edits nothing: the way to start on real traffic.
mode: enforce

# Where allowed requests go. With none, a built-in echo upstream answers.
# upstreams:
#   small: {url: "http://localhost:11434/v1", model: llama3.2}
#   large: {url: "https://api.openai.com/v1", api_key: "${OPENAI_API_KEY}", fallback: [small]}

# The first match wins, and the last has no `when`. Without routes, the first upstream gets everything.
# routes:
#   - when: difficulty >= 2 or domain == "code"
#     upstream: large
#   - upstream: small

# Clients send one of these as their API key. Conditions read its name as `key`.
# keys:
#   website: "${WEBSITE_KEY}"

# Text between these markers is retrieved, and is read as a tool's and not as its message's author's.
# retrieved: ["<context>"]

# Keep what people wrote, less their personal data, so that /console can show why a rule fired. To spare a text that
# was wrongly blocked with one click there, end the rule's condition with: and not similar_to("exceptions.jsonl")
# log: {text: redacted}

# What to do when the model fails, and about images and files, which it cannot read.
# on_error: block
# on_unreadable: flag

# Every rule is evaluated, and the strongest action wins: block, respond, drop, redact, flag, allow.
# A condition is true, false or unsure. An unsure rule takes its `on_abstain`, which is `flag` unless it says otherwise.
# Conditions join these with `and`, `or`, `not`, comparisons and `in [...]`:
#   hazards  jailbreak prompt_injection sensitive_data harm_severity harm_kind toxic harassment threat spam severity
#            is_sensitive matches("regex") has("email") tool
#   traits   topic domain difficulty needs_tools language script
#   facts    model key tokens endpoint
