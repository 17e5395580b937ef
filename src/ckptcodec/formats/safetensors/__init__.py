"""safetensors: one file, or shards that an index in JSON lists."""
