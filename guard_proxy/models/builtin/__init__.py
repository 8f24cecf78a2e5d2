"""The built-in model: one pass of a small encoder answers every preset question.

Text is unmasked, tokenised and cut into windows. In long text the *scout*, a tiny convolutional net, picks the
windows worth reading. The *reader*, the encoder itself, reads those, and the *lexicon*, a linear model, adds its vote.
"""
