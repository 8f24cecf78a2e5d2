"""The policy: its schema, its loading, its `when` expressions and its evaluation."""
