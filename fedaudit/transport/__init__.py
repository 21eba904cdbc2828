"""What carries bytes between a coordinator and its nodes: this process, Flower, or the letters of a mailbox."""
