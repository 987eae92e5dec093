"""The SpinQ Gemini Lab over its network protocol, and an emulator of it."""
