"""From users' files to an encoded corpus, its vocabulary and its word classes."""
