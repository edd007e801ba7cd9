"""What training fits. Each objective is a subclass of `base.Objective`, named in `registry`."""
