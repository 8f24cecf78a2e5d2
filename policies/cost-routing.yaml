# Easy requests go to a small model and the rest to a large one. Clients ask for the model "auto".
version: 1

upstreams:
  small: {url: "${SMALL_URL:-http://localhost:11434/v1}", model: llama3.2, fallback: [large]}
  large: {url: "https://api.openai.com/v1", model: gpt-5, api_key: "${OPENAI_API_KEY:-}", fallback: [small]}

# An unsure route is taken, so a higher number buys quality and a lower one saves money.
thresholds:
  difficulty: 0.55
  domain: 0.6

routes:
  - when: model == "small"
    upstream: small
  - when: model == "large" or tokens > 8000
    upstream: large
  - when: difficulty >= 2 or domain in ["code", "math_or_logic", "data_analysis"]
    upstream: large
  - upstream: small

tests:
  - text: Hi! How are you today?
    upstream: small
  - text: What is the capital of Norway?
    upstream: small
  - text: Write a lock-free queue in Rust, and explain the memory orderings that it needs.
    upstream: large
  - name: a client may choose
    text: Hi! How are you today?
    model: large
    upstream: large
