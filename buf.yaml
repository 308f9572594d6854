version: v2
modules:
  - path: protos
lint:
  use:
    - STANDARD
  except:
    # Google's AIPs have standard methods and verbs return the resource itself (GetRun returns
    # Run), so many RPCs share one response type, and it is not named after the RPC.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
breaking:
  use:
    - FILE
