<?xml version="1.0" encoding="UTF-8"?>
<!-- Only names the libraries that ../install fetches. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>gcscache.tests</groupId>
  <artifactId>java-client</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>com.google.cloud</groupId>
      <artifactId>google-cloud-storage</artifactId>
      <version>2.81.0</version>
    </dependency>
  </dependencies>
</project>
