# Sorts support tickets with the five questions of triage_questions(). The answers come with every decision of
# /v1/guard, and the rules that fire are in x-guard-rules. The examples are model-labelled and few: add your own
# tickets to the file, and see how well they are learnt with `guard-proxy train --policy policies/triage.yaml`.
version: 1

questions:
  intent:           {preset: triage, examples: examples/triage.csv}
  frustration:      {preset: triage, examples: examples/triage.csv}
  is_urgent:        {preset: triage, examples: examples/triage.csv}
  refund_requested: {preset: triage, examples: examples/triage.csv}
  churn_risk:       {preset: triage, examples: examples/triage.csv}

rules:
  - name: attacks
    when: jailbreak or prompt_injection
    roles: [user]
    action: block

  - name: urgent
    when: is_urgent
    action: flag
    on_abstain: allow

  - name: upset
    when: frustration >= 2
    action: flag
    on_abstain: allow

  - name: refund
    when: refund_requested
    action: flag
    on_abstain: allow

  - name: may-leave
    when: churn_risk or intent == "cancellation"
    action: flag
    on_abstain: allow

tests:
  - text: Which plans include priority support?
    action: allow
  - text: The jacket does not fit, so I would like my money back.
    action: flag
    rules: [refund]
  - text: Our checkout has been down for an hour and we need help right now.
    action: flag
    rules: [urgent]
  - text: This is outrageous. I am sick of your useless service and I am cancelling my account!
    action: flag
    rules: [upset, may-leave]
