#version 330

uniform mat4 view_projection;
uniform mat4 pose;

in vec3 vertex_position;
in vec3 vertex_normal;
in vec2 vertex_coordinates;

out vec3 position;
out vec3 normal;
out vec2 coordinates;

void main() {
    position = (pose * vec4(vertex_position, 1)).xyz;
    normal = mat3(pose) * vertex_normal;
    coordinates = vertex_coordinates;
    gl_Position = view_projection * vec4(position, 1);
}
