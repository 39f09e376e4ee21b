# The default sandbox image: docker build -t fleet-agent-sandbox:1 sandbox
# fleet-agent streams its runner and the project in, and sets the user and every limit itself.
FROM python:3.12-slim
RUN apt-get update && apt-get install -y --no-install-recommends git && rm -rf /var/lib/apt/lists
RUN pip install --no-cache-dir pytest
LABEL fleet-agent.python=3.12
