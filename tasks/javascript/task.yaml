# Another language and runner. It needs Node 20 or later. The JUnit report gives a result for each test.
prompt: median gives the wrong value for some lists.
files: [median.js]
command: node --test --test-reporter=junit median.test.js
sandbox:
  setup: apt-get update && apt-get install -y nodejs   # used under Docker only
