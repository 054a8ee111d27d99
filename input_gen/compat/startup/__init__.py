"""Put on `PYTHONPATH` by `input-gen run`, so it must hold nothing but `sitecustomize`."""
