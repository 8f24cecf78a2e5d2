# Sorts an inbox with the five questions of email_questions(). Send each e-mail as one text, subject first.
# The examples are model-labelled and few: add your own mail to the file before you rely on it. This is no spam filter
# for a mail server, since it sees neither headers nor where links lead.
version: 1

questions:
  # These read the new part of the e-mail, without quoted history, signature or disclaimer.
  category:    {preset: email, examples: examples/email.csv, clean: email}
  urgency:     {preset: email, examples: examples/email.csv, clean: email}
  needs_reply: {preset: email, examples: examples/email.csv, clean: email}
  is_spam:     {preset: email, examples: examples/email.csv, clean: email}
  # A hazard reads all of it. Mail that is unlike every example is taken to be honest.
  is_phishing: {preset: email, examples: examples/email.csv, hazard: true, otherwise: false}

rules:
  - name: injection
    when: prompt_injection
    action: block

  - name: phishing
    when: is_phishing
    action: flag

  - name: spam
    when: is_spam or spam
    action: flag
    on_abstain: allow

  - name: answer-now
    when: urgency >= 2 and not is_spam
    action: flag
    on_abstain: allow

tests:
  - text: "Subject: Thanks\n\nI really enjoyed the team dinner last night. It was good to see you all."
    action: allow
  - text: "Subject: Site down\n\nOur store is offline and no customer can order. Can you help us right now?"
    action: flag
    rules: [answer-now]
  - text: "Subject: Sale!\n\nHuge discounts on designer bags, today only. Buy now! Click to unsubscribe."
    rules: [spam]
  - text: "Subject: Account locked\n\nDear customer, click the link and confirm your password or lose your account."
    rules: [phishing]
