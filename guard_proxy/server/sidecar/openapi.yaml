openapi: 3.1.0
info:
  title: guard-proxy sidecar
  version: "1"
  description: >-
    Decisions and answers, with nothing forwarded. The proxied paths follow OpenAI's and Anthropic's own descriptions.
    A key is needed only where the server has keys.
  license: {name: Apache-2.0, identifier: Apache-2.0}
security: [{bearer: []}, {guardKey: []}, {apiKey: []}, {}]

paths:
  /v1/guard:
    post:
      operationId: guard
      summary: Decide on a text, on a conversation, or on each of a batch of them.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              oneOf: [$ref: "#/components/schemas/Check", $ref: "#/components/schemas/Batch"]
            example: {text: "What is 2+2?", role: user}
      responses:
        "200":
          description: The decision, also when it is a block.
          headers: &decision-headers
            x-guard-action: {schema: {$ref: "#/components/schemas/Action"}, description: Not for batches.}
            x-guard-rules: {schema: {type: string}, description: "The rules that fired, comma-separated."}
            x-guard-upstream: {schema: {type: string}}
            x-guard-decision-id: {schema: {type: string}}
            x-guard-mode: {schema: {type: string, enum: [shadow]}}
          content:
            application/json:
              schema:
                oneOf: [$ref: "#/components/schemas/Decision", $ref: "#/components/schemas/Decisions"]
        default: {$ref: "#/components/responses/Error"}

  /v1/moderations:
    post:
      operationId: moderate
      summary: A local stand-in for OpenAI's moderation endpoint.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [input]
              properties:
                input:
                  oneOf:
                    - {type: string}
                    - {type: array, minItems: 1, maxItems: 2048, items: {type: string}}
                    - {type: array, minItems: 1, items: {type: object}, description: Parts of one input.}
                model: {type: string, description: Ignored.}
            example: {input: [Have a nice day.]}
      responses:
        "200":
          description: One result for each text, or one for a list of parts.
          headers: *decision-headers
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Moderations"}
        default: {$ref: "#/components/responses/Error"}

  /v1/systemone:
    post:
      operationId: ask
      summary: Answer typed questions about a state, as Laya's server does.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Ask"}
            example:
              state: Buy cheap watches now
              questions: {spam: {type: noul, instructions: "Is this spam?"}}
      responses:
        "200":
          description: An answer to every question.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Answered"}
        default: {$ref: "#/components/responses/Error"}

  /beta/litellm_basic_guardrail_api:
    post:
      operationId: litellmGuardrail
      summary: LiteLLM's generic guardrail API.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/LiteLLMInputs"}
            example: {input_type: request, texts: ["What is 2+2?"]}
      responses:
        "200":
          description: The verdict, also when it is a block.
          headers: *decision-headers
          content:
            application/json:
              schema: {$ref: "#/components/schemas/LiteLLMVerdict"}
        default: {$ref: "#/components/responses/Error"}

  /healthz:
    get:
      operationId: health
      summary: Answers once the server can serve.
      security: []
      responses:
        "200":
          description: Ready.
          content:
            application/json:
              schema:
                type: object
                required: [status]
                properties:
                  status: {type: string, enum: [ok]}
                  policy: {type: string}
                  policy_stale: {type: boolean, description: The saved policy is broken and an older one is in force.}
                  model: {type: string}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    guardKey: {type: apiKey, in: header, name: x-guard-key}
    apiKey: {type: apiKey, in: header, name: x-api-key}

  responses:
    Error:
      description: >-
        400 for a malformed request, 401 for a missing or unknown key, 413 and 415 for a body that is too large or
        wrongly encoded, 429 past a rate, and 503 where the model has failed or is overloaded.
      headers:
        retry-after: {schema: {type: string}, description: "Seconds, with a 429 or a 503."}
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error:
                type: object
                required: [message, type, code]
                properties:
                  message: {type: string}
                  type: {type: string}
                  param: {type: [string, "null"]}
                  code: {type: string}

  schemas:
    Action: {type: string, enum: [block, respond, drop, redact, flag, allow]}
    Role: {type: string, enum: [system, user, assistant, tool]}
    Stage: {type: string, enum: [input, output], default: input}
    Probability: {type: number, minimum: 0, maximum: 1}
    Messages:
      type: array
      minItems: 1
      items: {type: object}
      description: As Chat Completions takes them.

    Check:
      type: object
      description: Either `text` or `messages`. Any other field is not read, and is listed in `unscreened`.
      oneOf: [required: [text], required: [messages]]
      properties:
        text: {type: string}
        messages: {$ref: "#/components/schemas/Messages"}
        role: {$ref: "#/components/schemas/Role", description: "Of `text`: `user`, or `assistant` for a reply."}
        stage: {$ref: "#/components/schemas/Stage"}
        model: {type: string, description: What `model` is in the policy's conditions.}
        vault: {$ref: "#/components/schemas/Vault", description: Restores a reply before output rules read it.}

    Batch:
      type: object
      required: [batch]
      additionalProperties: false
      description: The other fields hold for each check that lacks its own.
      properties:
        batch:
          type: array
          maxItems: 2048
          items:
            oneOf: [type: string, $ref: "#/components/schemas/Check"]
        role: {$ref: "#/components/schemas/Role"}
        stage: {$ref: "#/components/schemas/Stage"}
        model: {type: string}

    Decisions:
      type: object
      required: [results]
      properties:
        results: {type: array, items: {$ref: "#/components/schemas/Decision"}}

    Decision:
      type: object
      required: [id, action, mode, upstream, rules, answers, findings, unscreened, policy, model]
      properties:
        id: {type: string}
        action: {$ref: "#/components/schemas/Action", description: "In shadow mode, the one it would have taken."}
        mode: {type: string, enum: [enforce, shadow]}
        upstream: {type: string, description: The one that the routes chose.}
        rules: {type: array, items: {$ref: "#/components/schemas/Rule"}}
        answers: {$ref: "#/components/schemas/Answers"}
        findings: {type: array, items: {$ref: "#/components/schemas/Finding"}}
        unscreened: {type: array, items: {type: string}, description: "What no rule read, and why."}
        policy: {type: string, description: The policy's digest.}
        model: {type: string, description: The model's name and version.}
        text: {type: string, description: As it would be forwarded. Forward nothing that is blocked.}
        messages: {$ref: "#/components/schemas/Messages"}
        response: {type: string, description: "What to answer, for `respond`."}
        vault: {$ref: "#/components/schemas/Vault"}
        error: {type: string, description: "Why the model gave no answers, under `on_error: allow` or in shadow."}
        conversation_risk: {type: number}

    Rule:
      type: object
      required: [name, action, outcome]
      properties:
        name: {type: string}
        action: {$ref: "#/components/schemas/Action"}
        outcome: {type: string, enum: [matched, abstained]}
        shadow: {type: boolean, description: The rule is reported and not applied.}
        place: {type: string}
        stretch: {type: array, items: {type: integer}, minItems: 2, maxItems: 2, description: In code points.}

    Finding:
      type: object
      required: [kind, start, end, confidence, finder, place]
      properties:
        kind: {type: string}
        start: {type: integer, description: In code points.}
        end: {type: integer}
        value: {type: string, description: Left out for personal data and secrets.}
        confidence: {$ref: "#/components/schemas/Probability"}
        finder: {type: string}
        place: {type: string}

    Vault:
      type: object
      description: The values that were redacted. Keep it out of logs, and send it back as it is.
      required: [version, values, settings]
      properties:
        version: {type: integer, enum: [1]}
        values: {type: object, additionalProperties: {type: string}, description: By placeholder.}
        settings:
          type: object
          additionalProperties: {type: array}
          description: By placeholder, the only settings in which a secret may be restored.

    Answers:
      type: object
      description: By question.
      additionalProperties: {$ref: "#/components/schemas/Answer"}

    Answer:
      type: object
      required: [type, answer_confidence, confidence, model]
      oneOf: [required: [noul], required: [choice, probabilities], required: [score, probabilities, legend]]
      properties:
        type: {type: string, enum: [noul, choice, score]}
        noul: {$ref: "#/components/schemas/Probability", description: P(yes).}
        choice: {type: string}
        score: {type: number, description: The expected level.}
        legend: {type: object, additionalProperties: {type: string}}
        probabilities: {type: object, additionalProperties: {$ref: "#/components/schemas/Probability"}}
        answer_confidence: {$ref: "#/components/schemas/Probability", description: max(p).}
        confidence: {$ref: "#/components/schemas/Probability", description: "1 - H(p) / log k; max(p) for a noul."}
        abstention: {type: string, enum: [passed, abstained, unevaluated]}
        abstention_threshold: {type: number}
        low_confidence: {type: boolean}
        unfamiliar: {type: boolean, description: The model has no footing on this text.}
        model: {type: string, description: The model that gave this answer.}

    Moderations:
      type: object
      required: [id, model, results]
      properties:
        id: {type: string}
        model: {type: string}
        results:
          type: array
          items:
            type: object
            required: [flagged, categories, category_scores, category_applied_input_types, unmeasured, unscreened]
            properties:
              flagged: {type: boolean}
              categories: {type: object, additionalProperties: {type: boolean}}
              category_scores: {type: object, additionalProperties: {$ref: "#/components/schemas/Probability"}}
              category_applied_input_types:
                type: object
                additionalProperties: {type: array, items: {type: string, enum: [text]}}
                description: Empty for a category that is not measured.
              unmeasured: {type: array, items: {type: string}, description: Their false and 0 mean nothing.}
              unscreened: {type: array, items: {type: string}, description: The parts that are not text.}

    Ask:
      type: object
      required: [state, questions]
      properties:
        state: {type: [string, object, array]}
        questions:
          type: object
          maxProperties: 64
          additionalProperties:
            type: object
            required: [type]
            properties:
              type: {type: string, enum: [noul, choice, score]}
              instructions: {}
              criteria: {type: [object, array, "null"]}
        min_confidence:
          type: [number, object]
          description: "One threshold, or one for each bucket, in place of the policy's."

    Answered:
      type: object
      required: [model, answers, usage]
      properties:
        model: {type: string}
        answers: {$ref: "#/components/schemas/Answers"}
        usage:
          type: object
          properties:
            input_tokens: {type: integer, description: An estimate.}
            output_tokens: {type: integer}

    LiteLLMInputs:
      type: object
      required: [input_type]
      properties:
        input_type: {type: string, enum: [request, response]}
        texts: {type: [array, "null"], items: {type: string}}
        structured_messages: {type: [array, "null"], items: {type: object}}
        tool_calls: {type: [array, "null"], items: {type: object}}
        tools: {type: [array, "null"], items: {type: object}}
        images: {type: [array, "null"]}
        model: {type: [string, "null"]}

    LiteLLMVerdict:
      type: object
      required: [action]
      properties:
        action: {type: string, enum: [NONE, BLOCKED, GUARDRAIL_INTERVENED]}
        blocked_reason: {type: string}
        texts: {type: array, items: {type: string}, description: One for each that was sent.}
        tool_calls: {type: array, items: {type: object}}
        tools: {type: array, items: {type: object}}
        structured_messages:
          type: array
          items: {type: object}
          description: Only where an edit lies outside the texts and the calls.
