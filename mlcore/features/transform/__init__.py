"""From raw columns to the tensors of a network, through tf.Transform."""
