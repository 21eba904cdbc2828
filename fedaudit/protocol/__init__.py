"""What a coordinator and its nodes share: messages as bytes, masks, views, and the registry of statistics."""
