apiVersion: v2
name: memshift
description: A KV-cache tier for the memory of LLM agents
version: 0.1.0
appVersion: 0.1.0
