// Swagger UI carries a form's fields over into the JSON editor. Start from the new type's example instead.
const resetBodyWithItsType = {
  statePlugins: {
    oas3: {
      wrapActions: {
        setRequestContentType: (original, system) => (change) => {
          system.oas3Actions.setRequestBodyValue({ value: undefined, pathMethod: change.pathMethod });
          return original(change);
        },
      },
    },
  },
};

SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#reference",
  deepLinking: true,
  validatorUrl: null,
  plugins: [() => resetBodyWithItsType],
});

// The page's "Forget key" removes this marker (see web/api/key.js). Reloading drops the key entered here.
addEventListener("storage", ({ key, newValue }) => {
  if (key?.startsWith("keepsight-key-in-use-") && newValue === null) location.reload();
});
