"""LangChain's own suite for chat models, over both of OpenAI's protocols."""

import pytest
from langchain_openai import ChatOpenAI
from langchain_tests.integration_tests import ChatModelIntegrationTests


class TestChatCompletions(ChatModelIntegrationTests):
    supports_json_mode = True
    supports_anthropic_inputs = True
    model_override_value = "served"
    chat_model_class = ChatOpenAI
    chat_model_params = {"model": "any", "stream_usage": True}

    @pytest.fixture(autouse=True)
    def use(self, server, request):
        if not server.is_scripted and request.node.originalname == "test_agent_loop":
            request.applymarker(pytest.mark.xfail(reason="the model copies the schema as a value"))


class TestResponses(TestChatCompletions):
    chat_model_params = {"model": "any", "use_responses_api": True}
