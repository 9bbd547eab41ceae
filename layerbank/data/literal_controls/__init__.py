"""Sentences that use a target word outside its idiom."""
