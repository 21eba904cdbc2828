"""What carries bytes between a coordinator and its nodes: this process, or Flower."""
