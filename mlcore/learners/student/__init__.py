"""Students: small networks that learn from the outputs of any other model, their teacher."""
