"""Finding personal data and secrets; redacting and restoring them."""
