"""Object stores and HDFS, through Arrow's filesystems. Requests are slow, so they are spared."""
