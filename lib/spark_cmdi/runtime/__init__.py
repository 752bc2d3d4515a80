"""The platform under a job: Java, jars, the Spark session and Hadoop file systems."""
