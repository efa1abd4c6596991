"""Loads a range of a topic into Parquet files with Spark, and prints the rows that Arrow finds.

Arguments: the broker, the connector's jars, the output folder, and the source's options as JSON.
"""

import json
import sys
from pathlib import Path

from pyarrow import parquet
from pyspark.sql import SparkSession


def load(bootstrap: str, jars: Path, output: Path, options: dict[str, str]) -> None:
    settings = {
        "spark.master": "local[4]",
        "spark.jars": ",".join(map(str, jars.glob("*.jar"))),
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with SparkSession.builder.config(map=settings).getOrCreate() as spark:
        source = spark.read.format("kafka").option("kafka.bootstrap.servers", bootstrap)
        columns = ["spark_partition_id() AS task", "partition", "offset", "unix_millis(timestamp)"]
        columns += ["string(key)", "string(value)"]
        source.options(**options).load().selectExpr(*columns).write.parquet(str(output))


def main() -> None:
    bootstrap, jars, output, options = sys.argv[1:]
    load(bootstrap, Path(jars), Path(output), json.loads(options))
    for file in sorted(Path(output).glob("*.parquet")):
        for row in parquet.ParquetFile(file).read().to_pylist():
            print(json.dumps(list(row.values())))


if __name__ == "__main__":
    main()
