const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

// Strings among the children become text nodes, never markup.
function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function setTitle(text) {
  byId("title").textContent = text;
  document.title = `${text} · egpusim`;
}

