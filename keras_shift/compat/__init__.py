"""All that depends on how Keras and tf.distribute work inside: private API, copies, replicas."""
